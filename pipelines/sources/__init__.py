"""Users' files, read into characters and dialogues."""
