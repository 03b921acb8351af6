"""The loop, its batches and objectives, and the folder that lets a run resume."""
