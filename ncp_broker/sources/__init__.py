"""Search of a host's own transcripts and memory files, through indexes that are separate from the store."""
