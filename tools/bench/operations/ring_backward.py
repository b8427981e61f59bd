from ring import RingProblem


class RingBackward(RingProblem):
    backward = True
