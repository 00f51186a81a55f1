"""Creation and revocation of identities, and the signatures of imported notes."""

import pytest

from ncp_broker.identity import keys, registry
from ncp_broker.services import identities
from ncp_sidecar.errors import ErrorCode, Refusal
from tests.unit.imported_records import build_note_record, import_note, import_record


@pytest.fixture
def identity(db, home):
    return identities.create_identity(db, home.key_directory, label="ada")


def test_a_label_is_reusable_only_after_revocation(db, home, clock, identity):
    with pytest.raises(Refusal) as error:
        identities.create_identity(db, home.key_directory, label="ada")
    assert error.value.code == ErrorCode.ALREADY_EXISTS

    identities.revoke_identity(db, identity.id, clock())
    successor = identities.create_identity(db, home.key_directory, label="ada")

    assert registry.require_identity(db, "ada") == successor


def test_revocation_unverifies_signed_notes_and_prevents_signing(db, clock, location, identity):
    signature = identities.sign_text(db, "ada", "The port is 80", pipeline="")
    note = import_note(db, location.project_id, "c1", content="The port is 80", signature=signature)
    assert note.signer == identity.id

    identities.revoke_identity(db, identity.id, clock())

    assert db.execute("SELECT signer FROM notes").get is None
    with pytest.raises(Refusal) as error:
        identities.sign_text(db, "ada", "The port is 81", pipeline="")
    assert error.value.code == ErrorCode.IDENTITY_REVOKED


def test_an_import_does_not_trust_the_signer_field(db, location, identity):
    assert import_note(db, location.project_id, "c1", signer=identity.id).signer is None
    with pytest.raises(Refusal) as error:
        import_record(db, location.project_id, build_note_record(db, "c2", signer=identity.id), require_signatures=True)
    assert error.value.code == ErrorCode.SIGNATURE_REQUIRED


def test_opening_the_keystore_registers_the_keys_in_it(db, home):
    key_pair = keys.create_key_pair(home.key_directory)

    with identities.open_keystore(db, home.key_directory):
        (identity,) = registry.list_identities(db)

    assert identity.key_file == key_pair.key_file
