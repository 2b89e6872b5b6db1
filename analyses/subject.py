"""The public import path of the model under study."""

from ..sources.loading import live_subject, open_subject
from ..sources.subjects.prompt import Edit
from ..sources.subjects.subject import Subject

__all__ = ["Edit", "Subject", "live_subject", "open_subject"]
