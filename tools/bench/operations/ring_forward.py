from ring import RingProblem


class RingForward(RingProblem):
    backward = False
