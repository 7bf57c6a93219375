"""What a user gives beside the three splits: worked responses, warm-up rows and further held-out sets."""
