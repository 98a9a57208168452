"""What every verb uses, whether of the core or of an application: flags, output and progress."""
