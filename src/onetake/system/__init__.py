"""What any program needs of its machine: hardware, atomic files, progress bars and optional extras."""
