"""From tokens to readings: packs, chat formats, pooling, position and coverage."""
