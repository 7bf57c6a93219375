"""The method on records: sample, reflect, retrieve, retry and pair."""
