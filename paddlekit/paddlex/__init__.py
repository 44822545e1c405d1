"""PaddleX 1.3's conventions, translated to paddlekit's own records and pipelines.

Its parts lie in different layers, because a task's models and transforms inherit some of them.
"""
