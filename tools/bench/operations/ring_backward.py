from ring import RingProblem


class RingBackward(RingProblem):
    title = "Ring attention, backward"
    backward = True
