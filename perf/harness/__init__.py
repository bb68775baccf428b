"""What the measuring scripts and the client tests share."""
