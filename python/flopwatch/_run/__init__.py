"""`flopwatch run`: finds the models and the steps of a script that knows nothing of flopwatch."""
