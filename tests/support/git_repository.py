"""Git repositories for tests."""

import secrets
import subprocess


def get_git_variables(environment):
    """Return the variables of `environment` with a git author and committer added."""
    names = [f"GIT_{role}_{field}" for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")]
    return environment.variables | dict.fromkeys(names, "t@example.com")


class GitRepository:
    """File and git operations in `directory`, by default the project. The constructor does not run `git init`."""

    def __init__(self, environment, directory=None):
        self.environment = environment
        self.path = directory or environment.project
        self.variables = get_git_variables(environment)

    @classmethod
    def create_with_files(cls, environment, contents_by_path):
        """Initialize a repository in the project and commit the given files."""
        repository = cls(environment)
        repository.run_git("init", "--quiet", "--initial-branch=main")
        for path, content in contents_by_path.items():
            repository.write_file(path, content)
        repository.commit_all()
        return repository

    def run_git(self, *arguments):
        """Run git, assert that it succeeds, and return its stdout."""
        result = subprocess.run(["git", *arguments], cwd=self.path, env=self.variables, capture_output=True, text=True)
        assert result.returncode == 0, f"{result.args} exited with status {result.returncode}: {result.stderr}"
        return result.stdout

    def write_file(self, path, content):
        """Write text or bytes to `path`, creating its parent directories, and return the absolute path."""
        absolute_path = self.path / path
        absolute_path.parent.mkdir(parents=True, exist_ok=True)
        absolute_path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return absolute_path

    def replace_file_atomically(self, path, content):
        """Replace `path` by a rename. A file watcher can see `write_file` as two changes: truncation, then writing."""
        self.write_file(f"{path}.tmp.1", content).replace(self.path / path)

    def commit_all(self, subject="work"):
        self.run_git("add", "-A")
        self.run_git("commit", "--quiet", "--allow-empty", "-m", subject)

    def add_worktree(self):
        """Create a linked worktree and return a `GitRepository` for it."""
        directory = self.environment.create_directory()
        self.run_git("worktree", "add", "--quiet", str(directory))
        return GitRepository(self.environment, directory)


def create_repository(environment, directory=None):
    """Create a repository in `directory`, by default a new one, with a unique commit that contains `src/app.py`."""
    repository = GitRepository(environment, directory or environment.create_directory())
    repository.write_file("src/app.py", "limit = 100\n")
    repository.run_git("init", "--quiet")
    repository.commit_all(secrets.token_hex(8))
    return repository
