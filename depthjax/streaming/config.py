"""The thresholds of action detection."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ActionDetectorConfig:
    """The thresholds with which a stream proposes, scores and reports segments.

    Distances are in body sizes, of which one is about the person's height. A segment's amplitude is
    the largest distance from its first pose. Its openness is the distance from its first pose to
    its last over the amplitude: 0 if it returns, and 1 if it does not.
    """

    noise_distance: float = 0.06  # sensor noise and body sway stay below it
    min_amplitude: float = 0.12  # of an action
    pause_seconds: float = 0.25  # within `noise_distance`, to count as a pause
    max_frame_count: int = 150  # of undecided motion; extended if the training clips are long

    candidate_count: int = 2  # segments that are classified for each boundary
    max_openness: float = 0.6  # above it, a candidate must end in a pause or be due by interval
    search_interval_seconds: float = 1.0  # between such candidates during continuous motion
    base_score: float = 0.3  # to which a segment's familiarity is added, if that is positive
    openness_penalty: float = 0.27  # subtracted from the score, at an openness of 1

    complete_openness: float = 0.2  # above it, a segment waits for a return
    max_hold_seconds: float = 5.0  # that wait, from `max_openness` on
    clear_familiarity: float = 0.2  # from which a complete segment is reported without a pause
    lookahead_seconds: float = 1.0  # that any other segment waits for a better one

    min_walking_speed: float = 0.25  # body sizes per second
    walking_displacement: float = 0.35  # on the ground, which is a walk at any speed
    max_stationary_displacement: float = 0.8  # the same, even in a fall or if the person returns
    min_fall_distance: float = 0.45  # between a segment's end poses; above that of a walk
    min_walking_amplitude: float = 0.35  # of an action during a walk; above the arms' swing
    min_walking_familiarity: float = 0.15  # of that action, since calibration has no such clips

    min_sustained_cycles: float = 5.0  # from which periodic motion is split into repetitions
    sustained_cycle_ratio: float = 1.5  # the same, relative to the class's training clips
    active_interval_seconds: float = 0.3  # between classifications of an action in progress
