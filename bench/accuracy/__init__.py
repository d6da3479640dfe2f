"""How close `hbmfit estimate` comes to what the real compilers assign."""
