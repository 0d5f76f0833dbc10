"""The addresses of ConnectX-7 ports."""
