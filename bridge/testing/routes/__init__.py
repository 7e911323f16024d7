"""What the fake answers at each path. A group of routes is a class with a `routes` method."""
