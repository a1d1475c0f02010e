"""Scripted calls: does a voice agent act differently for different callers?"""
