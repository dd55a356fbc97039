"""Objects and gestures in video, after Pillai et al., "SLIPstream: Scalable Low-latency Interactive Perception"."""
