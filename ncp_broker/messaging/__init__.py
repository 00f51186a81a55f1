"""Messages between chats: routing, delivery, asks, approval and wakes."""
