"""The `reputations` table: each author's reliability in a project, as a beta distribution."""

from typing import NamedTuple

from ncp_broker.settings import ReputationSettings
from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar.jsonrpc import JsonObject


class AuthorReputation(NamedTuple):
    """The parameters of an author's beta distribution. The defaults are the uniform prior."""

    alpha: float = 1.0
    beta: float = 1.0
    observations: int = 0

    @property
    def score(self) -> float:
        """The mean of the distribution."""
        return self.alpha / (self.alpha + self.beta)

    def compute_confidence(self, settings: ReputationSettings) -> float:
        """Return a value from 0 to 1 that grows with the number of observations."""
        return self.observations / (self.observations + settings.confidence_k)

    def apply_evidence(self, amount: float, settings: ReputationSettings) -> AuthorReputation:
        """Return the reputation after one more observation. Earlier ones decay, so that an author can recover."""
        decayed_alpha = 1 + (self.alpha - 1) * settings.forget
        decayed_beta = 1 + (self.beta - 1) * settings.forget
        gain = settings.gain * amount
        return AuthorReputation(decayed_alpha + max(0, gain), decayed_beta + max(0, -gain), self.observations + 1)

    def to_json(self) -> JsonObject:
        """Return the public JSON form."""
        return {"alpha": self.alpha, "beta": self.beta, "observations": self.observations}


def get_reputation(db: DatabaseConnection, project_id: int, author: str) -> AuthorReputation:
    """Return the reputation of `author`, or the prior if there is no evidence."""
    sql = "SELECT alpha, beta, observations FROM reputations WHERE project = ? AND author = ?"
    return db.fetch_one(AuthorReputation, sql, (project_id, author)) or AuthorReputation()


def get_project_reputations(db: DatabaseConnection, project_id: int) -> dict[str, AuthorReputation]:
    """Return the stored reputations of a project, keyed by the author's name in lower case."""
    rows = db.execute("SELECT author, alpha, beta, observations FROM reputations WHERE project = ?", (project_id,))
    return {author.lower(): AuthorReputation(alpha, beta, observations) for author, alpha, beta, observations in rows}


def save_reputation(db: DatabaseConnection, project_id: int, author: str, reputation: AuthorReputation) -> None:
    """Insert or replace the reputation of `author`."""
    sql = "INSERT OR REPLACE INTO reputations (project, author, alpha, beta, observations) VALUES (?, ?, ?, ?, ?)"
    db.execute(sql, (project_id, author, reputation.alpha, reputation.beta, reputation.observations))
