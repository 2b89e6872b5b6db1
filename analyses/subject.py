"""The public import path of the model under study."""

from ..sources.subjects.edit import Edit
from ..sources.subjects.loading import live_subject, open_subject
from ..sources.subjects.subject import Subject

__all__ = ["Edit", "Subject", "live_subject", "open_subject"]
