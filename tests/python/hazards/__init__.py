"""Ways in which graph compilers have gone wrong, each through both front ends."""
