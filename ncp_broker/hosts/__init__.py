"""Host adapters: the hook format, configuration files and transcripts of each supported host."""
