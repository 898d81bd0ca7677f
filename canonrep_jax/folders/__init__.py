"""What is on disk: run folders, sweep folders and their older formats. Nothing here knows what is trained."""
