//! A sandbox bank. It keeps its own books, one line for each payment, and pays whatever it is asked to.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone)]
pub(crate) struct Bank {
    pub(crate) books: PathBuf,
    /// Kills this process once a payment is in the books.
    pub(crate) crash: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Receipt {
    pub(crate) reference: String,
    pub(crate) amount_cents: u64,
}

impl Bank {
    /// Loses the connection after the first payment in its books has gone through.
    pub(crate) fn pay(&self, reference: &str, amount_cents: u64) -> io::Result<Receipt> {
        let is_first = self.payments()?.is_empty();
        let receipt = Receipt {
            reference: reference.to_owned(),
            amount_cents,
        };
        let mut books = File::options()
            .create(true)
            .append(true)
            .open(&self.books)?;
        books.write_all(format!("{}\n", serde_json::to_string(&receipt)?).as_bytes())?;
        books.sync_all()?;
        if self.crash {
            println!(
                "The bank has paid, and this process dies before it can record that. Run it again."
            );
            std::process::abort();
        }
        if is_first {
            return Err(io::Error::new(
                ErrorKind::ConnectionReset,
                "the connection to the bank was lost",
            ));
        }
        Ok(receipt)
    }

    pub(crate) fn find(&self, reference: &str) -> io::Result<Option<Receipt>> {
        Ok(self
            .payments()?
            .into_iter()
            .find(|receipt| receipt.reference == reference))
    }

    pub(crate) fn payments(&self) -> io::Result<Vec<Receipt>> {
        match fs::read_to_string(&self.books) {
            Ok(books) => books
                .lines()
                .map(|line| Ok(serde_json::from_str(line)?))
                .collect(),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }
}
