"""Note records: their storage, visibility, full-text terms, file references and consolidation."""
