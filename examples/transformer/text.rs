//! From a text file to tokens and examples, and back.

use anyhow::{Context, Result, ensure};
use encoding_rs::Encoding;
use fusegrad::{data::Dataset, prelude::*};
use std::collections::BTreeSet;
use std::path::Path;

/// The examples of a short text overlap, until there are about this many.
const ENOUGH_EXAMPLES: usize = 1 << 14;

/// The file's text, with plain line ends. A byte order mark overrides `encoding`.
pub fn read(path: &Path, encoding: &'static Encoding) -> Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (text, encoding, is_malformed) = encoding.decode(&bytes);
    ensure!(
        !is_malformed,
        "{} is not text in {}; name its encoding, as in `--encoding latin1`",
        path.display(),
        encoding.name()
    );
    Ok(text.replace("\r\n", "\n"))
}

/// The characters of a text, in order. A token is a position among them.
pub struct Alphabet(Vec<char>);

impl Alphabet {
    pub fn of(text: &str) -> Self {
        let mut characters = BTreeSet::new();
        characters.extend(text.chars());
        Self(characters.into_iter().collect())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let token = |character| {
            let position = self.0.binary_search(&character).ok();
            Ok(position.with_context(|| format!("the text has no {character:?}"))? as u32)
        };
        text.chars().map(token).collect()
    }

    pub fn decode(&self, tokens: &[u32]) -> String {
        tokens.iter().map(|&token| self.0[token as usize]).collect()
    }
}

/// Examples to train on, and others from the last tenth of the text to validate on.
pub fn examples(tokens: &[u32], context: usize, on: &Device) -> Result<[Dataset<2>; 2]> {
    let (count, least) = (tokens.len(), 2 * (context + 1));
    ensure!(
        count >= least,
        "the text has {count} characters, but training and validating with `--context {context}` \
         takes at least {least}"
    );
    let (train, validation) = tokens.split_at(count - (count / 10).max(context + 1));
    let stride = (train.len() / ENOUGH_EXAMPLES).clamp(1, context);
    Ok([windows(train, context, stride, on)?, windows(validation, context, context, on)?])
}

/// Runs of `context` tokens, with the successor of each token.
fn windows(tokens: &[u32], context: usize, stride: usize, on: &Device) -> Result<Dataset<2>> {
    let [inputs, targets] = [0, 1].map(|shift| {
        let runs = tokens.windows(context + 1).step_by(stride);
        let rows: Vec<u32> = runs.flat_map(|run| &run[shift..][..context]).copied().collect();
        Tensor::from_slice(&rows, [rows.len() / context, context], on)
    });
    Ok(Dataset::new([inputs?, targets?])?)
}
