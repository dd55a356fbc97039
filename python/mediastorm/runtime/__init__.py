"""What all jobs share: submitting, stopping and resuming them, and the files that they ship."""
