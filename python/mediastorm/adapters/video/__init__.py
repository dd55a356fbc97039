"""Video files and cameras, the messages of the `frames` topic, and gesture files."""
