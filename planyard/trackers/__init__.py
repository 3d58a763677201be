"""Plans on tickets, and callbacks for every other system."""
