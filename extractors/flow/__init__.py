"""Optical flow: each method, and the motion rows that are made from flow alone."""
