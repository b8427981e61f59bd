from ring import RingProblem


class RingForward(RingProblem):
    title = "Ring attention, forward"
    backward = False
