"""A secret that is already in a store reaches neither the sync server nor another machine."""

import contextlib
import random

import apsw

from benchmarks.secret_detection import samples


def test_stored_secret_is_masked_before_it_is_sent(sync_cluster):
    laptop = sync_cluster.add_machine("laptop", should_join=False)
    password = samples.fill_template("<<alnum:11>>", random.Random(1)).secret
    laptop.run_cli_expecting_success("remember", "DB_PASSWORD_PROD=PLACEHOLDER on the old host")
    laptop.run_cli_expecting_success("stop")
    with contextlib.closing(apsw.Connection(str(laptop.home.store_file))) as db:
        db.execute("UPDATE passages SET text = replace(text, 'PLACEHOLDER', ?)", (password,))

    laptop.join_project()
    devbox = sync_cluster.add_machine("devbox")
    sync_cluster.wait_until_synced()

    assert password not in sync_cluster.read_log_text()
    assert devbox.list_note_texts() == ["DB_PASSWORD_PROD=(masked: it held a password) on the old host"]
    assert laptop.list_note_texts() == [f"DB_PASSWORD_PROD={password} on the old host"]
