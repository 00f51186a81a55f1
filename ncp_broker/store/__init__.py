"""The SQLite store: connections, transactions, migrations, backups and erasure."""
