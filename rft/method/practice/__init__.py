"""From mistakes to practice: made-up problems in which the lessons are used."""
