"""The party on whose behalf a service acts."""

from dataclasses import dataclass

from ncp_broker.chats.chat_records import Chat
from ncp_broker.identity import signatures
from ncp_broker.identity.signatures import SignatureResult, SignedContent
from ncp_broker.messaging.routing import MessageRouter
from ncp_broker.notes.note_records import VisibilityScope
from ncp_broker.services.project_resolution import ProjectLocation
from ncp_broker.settings import Settings
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.worktree.project_discovery import Project


@dataclass(frozen=True, slots=True)
class Actor:
    """A chat, with the location, authority and settings of its current request."""

    chat: Chat
    location: ProjectLocation
    pipeline: str
    settings: Settings
    is_user: bool = False
    is_trusted: bool = False  # the user or a program of the user's, and not a model
    signing_name: str = ""  # the only author for whom NCP signs with a local key

    @property
    def project_id(self) -> int:
        """The id of the actor's project, or `GLOBAL_PROJECT_ID` outside any project."""
        return self.location.project_id

    @property
    def project(self) -> Project:
        """The actor's project. Use it only in services that require one."""
        assert self.location.project, "the actor is not in a project"
        return self.location.project

    def get_visibility_scope(self, as_of: float | None = None, pipeline: str = "") -> VisibilityScope:
        """Return the scope of the notes that the actor sees, optionally at another time or in another pipeline."""
        return self.location.get_visibility_scope(pipeline or self.pipeline, as_of)

    def create_router(self, db: DatabaseConnection) -> MessageRouter:
        """Return a router for messages that the actor sends."""
        return MessageRouter(db, self.chat, self.pipeline, self.settings)

    def sign_or_verify_content(
        self, db: DatabaseConnection, content: SignedContent, supplied_signature: str | None
    ) -> SignatureResult:
        """Verify `supplied_signature`, or without one sign `content` if its author is `signing_name`."""
        return signatures.sign_or_verify_content(
            db,
            content,
            supplied_signature,
            can_sign=content.author.lower() == self.signing_name.lower(),
            is_required=self.settings.identity.require_signatures,
        )
