;;; caret-bridge-buffers.el --- The user's buffers, and the bridge's changes  -*- lexical-binding: t; -*-

;; SPDX-License-Identifier: MIT

;;; Commentary:

;; What the bridge is told of buffers, and how they follow its changes to files.

;;; Code:

(require 'seq)

(defun caret-bridge-buffers--text (&optional start end)
  "Return the text from START to END, or all.  A raw byte is written as <e9>."
  (save-restriction
    (widen)
    (replace-regexp-in-string
     "[\x3fff80-\x3fffff]" (lambda (byte) (format "<%02x>" (logand (aref byte 0) #xff)))
     (string-to-multibyte (buffer-substring-no-properties (or start 1) (or end (point-max))))
     t t)))

(defun caret-bridge-buffers-part (workspace &optional start end)
  "Return a `file' part with the text from START to END, named from WORKSPACE."
  (let ((file (buffer-file-name (buffer-base-buffer))))
    `(:type "file" :text ,(caret-bridge-buffers--text start end)
      :path ,(cond ((not file) (buffer-name))
                   ((and workspace (string-prefix-p (file-name-as-directory workspace) file))
                    (file-relative-name file workspace))
                   (t file))
      ,@(and start (list :start_line (line-number-at-pos start t)
                         :end_line (line-number-at-pos (max start (1- end)) t))))))

(defun caret-bridge-buffers--local ()
  "Return the buffers of plain files: not remote, compressed or encrypted."
  (seq-filter (lambda (buffer)
                (let ((file (buffer-file-name buffer)))
                  (and file (not (find-file-name-handler file 'insert-file-contents)))))
              (buffer-list)))

(defun caret-bridge-buffers-news (workspace sent)
  "Return the unsaved buffers of WORKSPACE that differ from the hash table SENT.
One that is no longer unsaved has no text.  SENT is kept up to date."
  (let (unsaved news)
    (dolist (buffer (and workspace (seq-filter #'buffer-modified-p (caret-bridge-buffers--local))))
      (let ((path (file-truename (buffer-file-name buffer)))
            (tick (buffer-chars-modified-tick buffer)))
        (when (and (file-in-directory-p path workspace) (not (member path unsaved)))
          (push path unsaved)
          (unless (eql tick (gethash path sent))
            (with-current-buffer buffer
              (let ((text (caret-bridge-buffers--text)))
                ;; An edit would save a raw byte as the text <e9>, so such a buffer is not sent.
                (if (= (length text) (buffer-size))
                    (push (list :path path :text text) news)
                  (message "%s has raw bytes, so the agent sees it as it was saved" path)
                  (when (gethash path sent) (push (list :path path) news)))))
            (puthash path tick sent)))))
    (maphash (lambda (path _)
               (unless (member path unsaved) (remhash path sent) (push (list :path path) news)))
             sent)
    news))

(defun caret-bridge-buffers-follow (path &optional old-text)
  "Reload the buffer of PATH, which the bridge has written in place of OLD-TEXT.
Return nil, and leave it, if that would lose typing."
  (let ((buffer (find-buffer-visiting path)))
    (or (not buffer)
        (with-current-buffer buffer
          (when (or (not (buffer-modified-p))
                    (and old-text (equal (string-replace "\r\n" "\n" old-text)
                                         (save-restriction (widen) (buffer-string)))))
            (when (file-exists-p path) (revert-buffer t t t))
            t)))))

(defun caret-bridge-buffers-check ()
  "Reload what a command has changed, if it has no unsaved text."
  (dolist (buffer (caret-bridge-buffers--local))
    (unless (or (buffer-modified-p buffer) (verify-visited-file-modtime buffer))
      (caret-bridge-buffers-follow (buffer-file-name buffer)))))

(provide 'caret-bridge-buffers)
;;; caret-bridge-buffers.el ends here
