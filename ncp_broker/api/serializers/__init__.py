"""JSON serializers that several operations share."""
