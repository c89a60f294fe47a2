"""Taking in a video: receiving it, checking it, and making the copy that the page plays."""

import shutil
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import anyio

from pipeline.data.errors import UserError
from pipeline.data.files import partial_folder
from pipeline.extractors.video.preview import write_preview
from pipeline.extractors.video.probe import VideoError
from pipeline.web.conversations import Conversation, Conversations, Interrupted
from pipeline.web.wording import Activity, Explainer

_SPARE_DISK_BYTES = 500e6  # that uploads and previews leave free
_VIDEOS_AT_ONCE = 4
_SIGNAL_LAG_SECONDS = 0.5


class TooLargeError(UserError):
    pass


class Intake:
    """It needs no model, so a video plays while the models are busy with another."""

    def __init__(self, conversations: Conversations, explainer: Explainer, max_upload_mb: int) -> None:
        self.conversations, self.explainer, self.max_upload_mb = conversations, explainer, max_upload_mb
        self._threads, self._stopping = ThreadPoolExecutor(_VIDEOS_AT_ONCE), Event()
        self._begun: set[Conversation] = set()

    async def receive(self, conversation: Conversation, blocks: AsyncIterator[bytes]) -> None:
        if conversation.has_file:  # it is sent again because the receipt was lost, or it is the workspace's
            async for _ in blocks:
                pass
            return
        conversation.uploads_under_way += 1
        try:
            with partial_folder(self.conversations.root) as folder:
                async with await anyio.open_file(partial := folder / "upload", "wb") as file:
                    size_bytes = 0
                    async for block in blocks:
                        if (size_bytes := size_bytes + len(block)) > self.max_upload_mb * 1e6:
                            name = conversation.record.name
                            raise TooLargeError(f"{name} is over the limit of {self.max_upload_mb} MB.")
                        self._require_room(conversation)
                        await file.write(block)
                await anyio.to_thread.run_sync(conversation.take_file, partial, conversation.upload)
        except (TooLargeError, OSError) as error:
            if not conversation.has_file:  # or another attempt has brought it meanwhile
                conversation.refuse(self.explainer.explain(error))
            raise
        finally:
            conversation.uploads_under_way -= 1
        self.begin(conversation)

    def begin(self, conversation: Conversation) -> None:
        """Check its video in the background, if that is due. This also resumes what a restart has cut off."""
        is_due = conversation.has_file and not (conversation.is_accepted or conversation.record.refusal)
        if is_due and conversation not in self._begun:
            self._begun.add(conversation)
            self._threads.submit(self._check, conversation)

    def close(self) -> None:
        self._stopping.set()
        self._threads.shutdown(cancel_futures=True)

    def _require_room(self, conversation: Conversation) -> None:
        """To be called all through a write, as others write to the same disk."""
        if shutil.disk_usage(self.conversations.root).free < _SPARE_DISK_BYTES:
            raise TooLargeError(f"The server has no room for {conversation.record.name}. Delete a conversation.")

    def _check(self, conversation: Conversation) -> None:
        def show(share: float) -> None:
            if self._stopping.is_set() or conversation.is_deleted:
                raise Interrupted
            self._require_room(conversation)
            conversation.activity = Activity("Making a copy that your browser can play", share)

        try:
            self._require_room(conversation)
            with partial_folder(self.conversations.root) as folder:
                duration_seconds = write_preview(conversation.video, folder / "preview", show)
                conversation.take_file(folder / "preview", conversation.preview)
            conversation.activity = None
            with conversation.changing() as record:
                record.duration_seconds = duration_seconds
        except Interrupted:
            pass
        except Exception as error:
            # Ctrl-C reaches ffmpeg too, a moment before the server knows of it. That is no fault of the video's.
            if not (self._stopping.wait(_SIGNAL_LAG_SECONDS) or conversation.is_deleted):
                self._refuse(conversation, error)
        finally:
            self._begun.discard(conversation)
            self.conversations.changed.set()

    def _refuse(self, conversation: Conversation, error: Exception) -> None:
        if isinstance(error, VideoError):
            error = UserError(f"Cannot use {conversation.video}: {error}.")
        conversation.activity = None
        conversation.refuse(self.explainer.explain(error, {conversation.video: conversation.record.name}))
