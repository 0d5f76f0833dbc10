"""What a verb's child process runs. Nothing imports them."""
