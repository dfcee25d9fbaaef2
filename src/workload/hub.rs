//! Files from the Hugging Face Hub, through the cache that Python uses. The only use of the network.

use std::path::PathBuf;
use std::sync::Arc;

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientBuilder, HFClientSync, HFError};

use crate::run::{Error, Result, bad_input};

/// Told a file's name, the bytes fetched so far, and its size.
pub type Progress = Arc<dyn Fn(&str, u64, u64) + Send + Sync>;

pub struct Repository {
    client: HFClientSync,
    id: String,
    revision: Option<String>,
    offline: bool,
    progress: Progress,
}

impl Repository {
    pub fn new(id: &str, revision: Option<&str>, progress: Progress) -> Result<Self> {
        let offline = std::env::var("HF_HUB_OFFLINE")
            .is_ok_and(|value| ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str()));
        let client = HFClientBuilder::new().retry_max_attempts(2).build_sync();
        let client = client
            .map_err(|error| bad_input!("cannot set up the Hub client ({error}). Check HF_ENDPOINT and HF_TOKEN"))?;
        Ok(Self { client, id: id.to_owned(), revision: revision.map(str::to_owned), offline, progress })
    }

    pub fn is_offline(&self) -> bool {
        self.offline
    }

    /// `None` if the repository, or when offline the cache, has no such file.
    pub fn fetch(&self, file: &str) -> Result<Option<PathBuf>> {
        let (owner, name) = hf_hub::split_id(&self.id);
        let fetched = self
            .client
            .model(owner, name)
            .download_file()
            .filename(file)
            .maybe_revision(self.revision.clone())
            .local_files_only(self.offline)
            .progress(Reporter { file: file.to_owned(), progress: self.progress.clone() })
            .send();
        match fetched {
            Ok(path) => Ok(Some(path)),
            Err(HFError::EntryNotFound { .. } | HFError::RepoNotFound { .. } | HFError::RevisionNotFound { .. }) => {
                Ok(None)
            }
            Err(HFError::LocalEntryNotFound { .. }) if self.offline => Ok(None),
            Err(error) => Err(self.explain(file, &error)),
        }
    }

    fn explain(&self, file: &str, error: &HFError) -> Error {
        let id = &self.id;
        match error {
            HFError::AuthRequired { .. } | HFError::Forbidden { .. } => bad_input!(
                "the Hub refused `{id}`: it does not exist, or it is private or gated. Check the spelling, or accept its terms and set HF_TOKEN"
            ),
            HFError::RateLimited { .. } => {
                bad_input!("the Hub is limiting requests for `{id}`. Wait a little, or set HF_TOKEN")
            }
            HFError::Io(error) => {
                bad_input!("cannot save {file} of `{id}` in the cache: {error}. Free some space, or set HF_HOME")
            }
            _ => bad_input!(
                "cannot fetch {file} of `{id}` from the Hub, and it is not in the cache ({error}). \
                 Check the network and HF_ENDPOINT, or give a checkpoint folder or a built-in model"
            ),
        }
    }
}

struct Reporter {
    file: String,
    progress: Progress,
}

impl ProgressHandler for Reporter {
    fn on_progress(&self, event: &ProgressEvent) {
        match event {
            ProgressEvent::Download(DownloadEvent::Progress { files }) => {
                files.iter().for_each(|file| (self.progress)(&self.file, file.bytes_completed, file.total_bytes));
            }
            ProgressEvent::Download(DownloadEvent::AggregateProgress { bytes_completed, total_bytes, .. }) => {
                (self.progress)(&self.file, *bytes_completed, *total_bytes);
            }
            _ => {}
        }
    }
}
