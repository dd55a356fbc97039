"""Whether one picture is an edited copy of another: candidates, poses, and the judgement of a pose."""
