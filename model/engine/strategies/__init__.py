"""Search strategies over schedules."""
