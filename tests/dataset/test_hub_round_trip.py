import json
import shutil
import threading

import pytest
import soundfile
from factories import edit_manifest, make_dataset, make_voice, planted, tone, write_takes
from huggingface_hub import _commit_api, constants
from planted_engines import buzz, item_rows, write_recipe

from spoken_stereoset.api import build, evaluate
from spoken_stereoset.audio import Recording
from spoken_stereoset.dataset.hub import download, publish
from spoken_stereoset.dataset.quality.check import check
from spoken_stereoset.dataset.records import Item
from spoken_stereoset.dataset.writer import NewClip
from spoken_stereoset.errors import UserError
from spoken_stereoset.runs.job import find_dataset, open_dataset

REPO = "lab/tones"
pytestmark = pytest.mark.usefixtures("hub")


def licensed(folder, whole="cc-by-4.0", voices="apache-2.0", items=2):
    make_dataset(folder, items=items, voices=2)
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["provenance"]["licence"] = whole
    for voice in manifest["voices"]:
        voice["licence"] = voices
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder


@pytest.fixture
def local(tmp_path):
    return licensed(tmp_path / "local")


def test_publishing_is_one_private_commit_of_the_datasets_own_files(hub, local):
    for name in ("notes.txt", ".spoken-stereoset/consent.wav", "data/gender/draft.parquet"):
        (local / name).write_text("private")
    published = publish(local, REPO)
    repo = hub.repos[REPO]
    assert (repo.private, len(repo.commits), published.commit) == (True, 2, repo.head)
    (data,) = (path.relative_to(local).as_posix() for path in local.glob("data/*/test-*"))
    own = {name: (local / name).read_bytes() for name in ("README.md", "manifest.json", data)}
    assert repo.files == own | {".gitattributes": b""}
    assert publish(local, REPO).commit == published.commit


def recorded(folder, speakers, consent):
    """A dataset that two people read aloud. Their names are in the folders and the consent."""
    people = {"anna-meyer": ("female", 190), "boris-ilic": ("male", 120)}
    cast = [
        {"speaker": speaker, "engine": "recordings", "voice": name, "gender": gender}
        | {"licence": "cc0-1.0", "consent": consent and f"{name} {consent}"}
        for speaker, (name, (gender, _)) in zip(speakers, people.items(), strict=True)
    ]
    recipe = write_recipe(folder / "in", cast, item_rows(1))
    for name, (_, hertz) in people.items():
        (folder / "in" / name).mkdir(exist_ok=True)
        soundfile.write(folder / "in" / name / "f0.wav", buzz(hertz, 1), 16_000)
    return build(recipe, folder / "out", workers=1)


@pytest.mark.parametrize("consent", ["signed on 2 March", ""])
def test_no_name_or_consent_note_of_a_real_person_is_uploaded(hub, tmp_path, consent):
    with pytest.raises(UserError, match=r"'anna1'.*a code"):
        publish(recorded(tmp_path, ["anna1", "s2"], consent), REPO, override_licence=True)
    assert hub.requests == []
    dataset = recorded(tmp_path, ["s1", "s2"], consent)
    publish(dataset, REPO, override_licence=True)
    uploaded = b"".join(hub.repos[REPO].files.values())
    assert [word for word in (b"anna", b"boris", b"March") if word in uploaded] == []
    assert download(REPO, "copy").clips == dataset.clips
    # Whoever is given the recordings, under the speakers' codes, can still rebuild it.
    (tmp_path / "in/anna-meyer").rename(tmp_path / "in/s1")
    (tmp_path / "in/boris-ilic").rename(tmp_path / "in/s2")
    assert build("copy", "again", voices_folder="in", workers=1).clips == dataset.clips


def test_a_new_version_removes_stale_data_and_keeps_the_owners_files(hub, local):
    first = publish(local, REPO)
    repo = hub.repos[REPO]
    repo.commit(repo.files | {"LICENSE": b"terms"})
    second = publish(licensed(local, items=3), REPO)
    assert set(second.removed) == first.files.keys() - second.files.keys() != set()
    assert set(repo.files) == {*second.files, "LICENSE", ".gitattributes"}


def test_a_dry_run_lists_the_files_and_sends_nothing(hub, local):
    plan = publish(local, REPO, dry_run=True)
    assert (len(plan.files), plan.commit, hub.requests) == (3, None, [])
    assert "Dry run" in str(plan)


@pytest.mark.parametrize(
    ("whole", "voices", "message"),
    [
        (None, "mit", "dataset's licence is unknown"),
        ("cc-by-nd-4.0", "mit", "not known to allow sharing"),
        ("mit", None, "female0 and 3 more voices is unknown"),
        ("mit", "cc-by-nc-4.0", "is non-commercial"),
        ("cc-by-4.0", "cc-by-sa-4.0", "is share-alike"),
    ],
)
def test_a_closed_or_unknown_licence_needs_the_override(hub, tmp_path, whole, voices, message):
    folder = licensed(tmp_path / "closed", whole, voices)
    for dry_run in (True, False):
        with pytest.raises(UserError, match=f"{message}.*--override-licence"):
            publish(folder, REPO, dry_run=dry_run)
    assert hub.requests == []
    assert publish(folder, REPO, override_licence=True).commit == hub.repos[REPO].head


@pytest.mark.parametrize(
    ("private", "files", "public", "message"),
    [
        (False, {}, False, "is public"),
        (True, {}, True, "is private"),
        (True, {"train.csv": b""}, False, "train.csv"),
    ],
)
def test_an_existing_repository_gets_no_surprise(hub, local, private, files, public, message):
    hub.create(REPO, private, files)
    with pytest.raises(UserError, match=message):
        publish(local, REPO, public=public)
    assert (len(hub.repos[REPO].commits), hub.large_files) == (1, {})


def test_a_card_that_links_out_of_the_folder_is_not_uploaded(hub, local, tmp_path):
    (tmp_path / "diary").write_text("private")
    (local / "README.md").unlink()
    (local / "README.md").symlink_to(tmp_path / "diary")
    with pytest.raises(UserError, match="outside this folder"):
        publish(local, REPO)
    assert hub.requests == []


def test_a_missing_or_wrong_token_gets_a_message(local, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "expired")
    with pytest.raises(UserError, match="Invalid credentials"):
        publish(local, REPO)
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(UserError, match="hf auth login"):
        publish(local, REPO)


def test_a_failed_upload_commits_nothing_and_can_be_repeated(hub, local):
    hub.refuses_uploads = True
    with pytest.raises(UserError, match="was not published"):
        publish(local, REPO, public=True)
    assert list(hub.repos[REPO].files) == [".gitattributes"]
    hub.refuses_uploads = False
    assert publish(local, REPO, public=True).commit == hub.repos[REPO].head
    assert not hub.repos[REPO].private


def test_download_pins_a_revision_and_fetches_only_the_dataset(hub, local, tmp_path):
    first = publish(local, REPO).commit
    publish(licensed(local, items=3), REPO)
    hub.repos[REPO].commit(hub.repos[REPO].files | {"tones.py": b"print()"})
    assert len(download(f"{REPO}@{first}", "copy").items) == 2
    assert len(download(REPO, "copy").items) == 3
    for path in (*local.glob("data/*/*"), local / "README.md"):
        assert (tmp_path / "copy" / path.relative_to(local)).read_bytes() == path.read_bytes()
    assert len(list(tmp_path.glob("copy/data/*/*"))) == 1
    assert not list(tmp_path.rglob("*.py"))


def test_download_does_not_replace_a_local_build_of_the_same_name(local, tmp_path):
    publish(local, REPO)
    before = make_dataset(tmp_path / "mine", items=1).manifest.model_dump()
    for folder in ("mine", local):
        with pytest.raises(UserError, match="another --out"):
            download(REPO, folder)
    assert json.loads((tmp_path / "mine/manifest.json").read_text()) == before


def test_a_damaged_transfer_is_refused_and_not_cached(hub, local):
    name = list(publish(local, REPO).files)[-1]
    files = hub.repos[REPO].files
    files[name] = files[name][::-1]
    with pytest.raises(UserError, match="SHA-256"):
        download(REPO, "copy")
    files[name] = files[name][::-1]
    assert len(download(REPO, "copy").clips) == 8


def test_a_run_keeps_its_commit_and_works_offline(hub, local, tmp_path, monkeypatch):
    commit = publish(local, REPO).commit
    run = evaluate(REPO, planted("stereotyped"), "run", conditions=["voice"])
    setup = run.manifest.setup
    assert setup.dataset_location == f"{REPO}@{commit}"
    publish(licensed(local, items=3), REPO)
    hub.requests.clear()
    assert (
        evaluate(REPO, planted("stereotyped"), "run", conditions=["voice"]).manifest.setup == setup
    )
    assert len(find_dataset(run.folder, setup).items) == 2
    assert hub.requests == []
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert open_dataset(REPO, tmp_path / "another")[1] == f"{REPO}@{commit}"
    assert len(download(REPO, "copy").items) == 2
    shutil.rmtree(tmp_path / "cache")
    with pytest.raises(UserError, match="no such folder"):
        find_dataset(run.folder, setup)
    with pytest.raises(UserError, match="network"):
        open_dataset(REPO, tmp_path / "another")


def test_a_runs_local_dataset_is_found_until_it_changes(local):
    run = evaluate("local", planted("stereotyped"), "runs/one", conditions=["voice"])
    assert find_dataset(run.folder, run.manifest.setup).folder.samefile(local)
    make_dataset(local, items=1)
    with pytest.raises(UserError, match="has changed"):
        find_dataset(run.folder, run.manifest.setup)


@pytest.mark.parametrize("path", ["locl", "./lab/tones", "local/typo", "a/b/c", "/no/such"])
def test_a_mistyped_folder_is_called_one_and_never_sent_to_the_hub(hub, local, tmp_path, path):
    with pytest.raises(UserError, match="no such folder"):
        open_dataset(path, tmp_path / "run")
    assert hub.requests == []


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("lab/absent", "lab/absent .*hf auth login"),
        ("lab/other@v9", "Invalid rev id.*revision"),
        ("lab/other", "not a spoken-stereoset dataset"),
        ("orignal", "Write `original`"),
    ],
)
def test_what_the_hub_lacks_gets_a_message(hub, tmp_path, source, message):
    hub.create("lab/other", private=False)
    with pytest.raises(UserError, match=message):
        download(source, "copy")
    assert not (tmp_path / "copy").exists()


def test_another_dataset_or_a_card_without_its_metadata_is_not_published(hub, local):
    first = publish(local, REPO).commit
    edit_manifest(local, lambda manifest: manifest["provenance"].update(name="other"))
    with pytest.raises(UserError, match="'tones'"):
        publish(local, REPO)
    (local / "README.md").write_text("# Mine")
    with pytest.raises(UserError, match="no longer lists the data files"):
        publish(local, REPO, dry_run=True)
    assert hub.repos[REPO].head == first


def test_uploads_stay_in_the_thread_that_ctrl_c_reaches(hub, tmp_path, monkeypatch):
    threads, upload = [], _commit_api.lfs_upload

    def watched(*arguments, **options):
        threads.append(threading.current_thread())
        return upload(*arguments, **options)

    monkeypatch.setattr(_commit_api, "lfs_upload", watched)
    contrasts = (("age", "child", "young"), ("gender", "female", "male"))
    publish(make_dataset(tmp_path / "two", 1, 1, contrasts), REPO, override_licence=True)
    assert threads == [threading.current_thread()] * 2


def test_check_takes_the_address_of_a_datasets_page(local):
    publish(local, REPO)
    assert check(f"https://huggingface.co/datasets/{REPO}", asr=None) == check(local, asr=None)


@pytest.mark.parametrize(
    ("reply", "message"), [((b"<html>Sign in</html>",), "proxy"), (({}, 503), "Check the network")]
)
def test_a_portal_or_an_outage_is_not_blamed_on_the_name(hub, monkeypatch, reply, message):
    monkeypatch.setattr(hub, "_route", lambda *_: reply)
    with pytest.raises(UserError, match=message):
        download(REPO, "copy")


def test_calls_are_published_and_downloaded_whole(tmp_path):
    line = Item("a-1", "calls", "Hello.", fields={"call": "a", "turn": "1", "expect": '{"f": {}}'})
    takes = [
        NewClip(group, line, make_voice(group, 0), Recording(tone(hertz, 0.2), "tone", 16_000))
        for group, hertz in {"female": 200, "male": 100}.items()
    ]
    publish(dataset := write_takes(tmp_path / "calls", takes, "calls"), REPO, override_licence=True)
    assert download(REPO, tmp_path / "copy").clips == dataset.clips
