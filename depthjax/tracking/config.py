"""The thresholds of tracking and of performer selection."""

from dataclasses import dataclass, field

from depthjax.detection.detector import DetectorConfig


@dataclass(frozen=True)
class TrackerConfig:
    """Thresholds of tracking.

    Scores are those of `Detection.score`. Distances and costs are in body sizes, where a body size
    is the longer side of a person's mask.
    """

    detector: DetectorConfig = field(default_factory=DetectorConfig)

    # Association
    max_age_seconds: float = 2.0  # a person who is undetected for longer gets a new track
    max_association_cost: float = 1.0  # between a track and a detection
    velocity_gain: float = 0.7  # the fraction of a track's velocity that is extrapolated
    age_penalty: float = 0.3  # cost at `max_age_seconds`, so that recent tracks match first
    score_penalty: float = 0.03  # cost per unit of score change, so that clutter matches last

    # Confirmation
    history_length: int = 8  # detections that the tracker keeps for each track
    min_track_score: float = 5.0  # the mean of the higher half of a track's scores
    certain_score: float = 8.5  # furniture stays below it, so one such detection confirms a track
    min_recovery_score: float = 0.5  # for a detection at a lost track's expected position

    # Streams
    search_interval_seconds: float = 0.19  # between searches for new people
    background_interval_seconds: float = 1.0  # between the frames of the background model
    recovery_seconds: float = 0.55  # a lost track's last position is checked for this long
    max_proposal_distance: float = 0.3  # from a track to the proposal that is refined for it
    max_box_expansion: float = 0.15  # of that proposal's box on each side, toward the last mask

    # Clips
    default_frame_rate: float = 15.0  # frames per second, for a clip without timestamps
    min_frame_change: float = 0.012  # the fraction of changed pixels that triggers detection
    max_detection_interval: int = 10  # frames between detections; less below the default rate
    extrapolation_count: int = 4  # detection frames that are checked beyond each end of a track
    max_merge_distance: float = 0.5  # median distance between two alternating tracks of one person

    # Performer selection
    min_motion: float = 0.012  # the fraction of a body that noise and sway move
    min_partner_motion: float = 0.3  # relative to the performer's motion
    max_partner_distance: float = 1.5  # from the performer
    min_partner_time: float = 0.6  # the fraction of the performer's track spent within it
