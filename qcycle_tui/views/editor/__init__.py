"""The problem editor, shown inside the Step view."""
