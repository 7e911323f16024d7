;;; caret-bridge-client.el --- The bridge's process and its lines  -*- lexical-binding: t; -*-

;; SPDX-License-Identifier: MIT

;;; Commentary:

;; The process starts at the first request, and again after a crash.
;; Lines are plists.  They go through json.el, because the native parser
;; of Emacs 28 rejects the NUL that a model's text may hold.

;;; Code:

(require 'json)
(require 'seq)
(require 'subr-x)

(defgroup caret-bridge nil
  "Use the models of your own Cursor account."
  :group 'tools)

(defcustom caret-bridge-command '("caret-bridge")
  "The bridge's program and its arguments."
  :type '(repeat string)
  :risky t)

(defconst caret-bridge-client--beside
  (expand-file-name "caret-bridge" (file-name-directory (or load-file-name default-directory))))

(defvar caret-bridge-client--process nil)
(defvar caret-bridge-client--last-id 0)
(defvar caret-bridge-client--handlers (make-hash-table :test #'equal)
  "The function that takes the events of each open request, by id.")

(defun caret-bridge-client-send (&rest line)
  "Send the plist LINE to the bridge, if that is running."
  (when (process-live-p caret-bridge-client--process)
    (let* ((json-encoding-pretty-print nil)
           (text (concat (json-encode line) "\n"))
           (number (1+ (or (process-get caret-bridge-client--process 'sent) 0))))
      (process-put caret-bridge-client--process 'sent number)
      (when (equal (plist-get line :type) "steer")
        (process-put caret-bridge-client--process number line))
      ;; If the pipe is broken, the sentinel says why.
      (ignore-errors (process-send-string caret-bridge-client--process text)))))

(defun caret-bridge-client--dispatch (event)
  "Give EVENT to the handler of its request."
  (when-let* ((id (plist-get event :id))
              (handler (gethash id caret-bridge-client--handlers)))
    (when (equal (plist-get event :type) "end")
      (remhash id caret-bridge-client--handlers))
    ;; An error in a handler must not lose the lines that follow.
    (with-demoted-errors "caret-bridge: %S"
      (funcall handler event))))

(defun caret-bridge-client--fail (id failure)
  "End the request ID with FAILURE.  If ID is nil, end them all."
  (dolist (id (if id (list id) (hash-table-keys caret-bridge-client--handlers)))
    (caret-bridge-client-send :type "cancel" :id id)
    (caret-bridge-client--dispatch (list :type "end" :id id :status "failed" :error failure))))

(defun caret-bridge-client--receive (line)
  "Act on LINE, a string from the bridge."
  (let* ((json-object-type 'plist)
         (json-array-type 'list)
         (json-key-type nil)
         (event (ignore-errors (json-read-from-string line))))
    (cond
     ((not (consp event))
      (caret-bridge-client--fail
       nil (list :code "protocol_error"
                 :message (format "Not a line of caret-bridge: %.200s" line))))
     ((not (equal (plist-get event :type) "refused"))
      (caret-bridge-client--dispatch event))
     ;; `not_found' is for a reply that came after its call had ended.
     ((equal (plist-get (plist-get event :error) :code) "not_found"))
     ;; A refused steer loses only that message, and the run goes on.
     ((when-let* ((process caret-bridge-client--process)
                  (steer (process-get process (plist-get event :line))))
        (caret-bridge-client--dispatch
         (list :type "steered" :id (plist-get steer :id) :text (plist-get steer :text)
               :outcome "undelivered"))
        t))
     (t
      (caret-bridge-client--fail (plist-get event :request) (plist-get event :error))))))

(defun caret-bridge-client--take-line (buffer)
  "Remove the first whole line from BUFFER, and return it, or nil."
  (when (buffer-live-p buffer)
    (with-current-buffer buffer
      ;; Point marks how far has been searched.
      (when (search-forward "\n" nil 'move)
        (delete-and-extract-region (point-min) (point))))))

(defun caret-bridge-client--filter (process chunk)
  "Add CHUNK to the buffer of PROCESS, and act on each whole line there."
  (let ((buffer (process-buffer process))
        line)
    (with-current-buffer buffer
      (save-excursion (goto-char (point-max)) (insert chunk)))
    ;; While a handler sends, this filter can run again, and the sentinel kill the buffer.
    (while (setq line (caret-bridge-client--take-line buffer))
      (caret-bridge-client--receive line))))

(defun caret-bridge-client--keep-tail (stderr chunk)
  "Keep the last of what has come from STDERR, up to CHUNK."
  (let ((said (concat (process-get stderr 'said) chunk)))
    (process-put stderr 'said (substring said (max 0 (- (length said) 2000))))))

(defun caret-bridge-client--sentinel (process change)
  "Fail what is open if PROCESS has exited, as CHANGE describes."
  (unless (process-live-p process)
    (let ((stderr (process-get process 'stderr)))
      ;; Lines that came before the exit, such as an `end', may still wait.
      (caret-bridge-client--filter process "")
      (while (accept-process-output stderr 0.1 nil t))
      (delete-process stderr)
      (mapc #'kill-buffer (list (process-buffer stderr) (process-buffer process)))
      (setq caret-bridge-client--process nil)
      (caret-bridge-client--fail
       nil (list :code "bridge_exited"
                 :message (string-trim (format "caret-bridge: %s. %s" (string-trim change)
                                               (or (process-get stderr 'said) ""))))))))

(defun caret-bridge-client--start ()
  "Start the bridge, and return its process."
  (let* ((default-directory (expand-file-name "~/"))
         ;; Nothing is looked for in the workspace.
         (program (or (let ((exec-path (cons caret-bridge-client--beside
                                             (seq-filter #'file-name-absolute-p
                                                         (remq nil exec-path)))))
                        (executable-find (car caret-bridge-command)))
                      (user-error (concat "Cannot run %s.  Install it with \"pipx install .\" in a "
                                          "clone of caret-bridge, or set `caret-bridge-command'")
                                  (car caret-bridge-command))))
         (stderr (make-pipe-process :name "caret-bridge-stderr" :noquery t :sentinel #'ignore
                                    :filter #'caret-bridge-client--keep-tail
                                    :buffer (generate-new-buffer " *caret-bridge-stderr*")))
         (process (make-process
                   :name "caret-bridge" :noquery t :coding 'utf-8-unix
                   ;; With --watch-stdin the bridge goes when Emacs does, even if that is killed.
                   :command `(,program ,@(cdr caret-bridge-command) "--watch-stdin")
                   ;; The default, a pty, cuts long lines and mixes stderr into them.
                   :connection-type 'pipe :stderr stderr
                   :buffer (generate-new-buffer " *caret-bridge*")
                   :filter #'caret-bridge-client--filter
                   :sentinel #'caret-bridge-client--sentinel)))
    (process-put process 'stderr stderr)
    process))

(defun caret-bridge-client-request (line handler)
  "Open a request with the plist LINE, and return its id.
HANDLER gets each event, and exactly one `end'."
  (unless caret-bridge-client--process
    (setq caret-bridge-client--process (caret-bridge-client--start)))
  (let ((id (number-to-string (setq caret-bridge-client--last-id
                                    (1+ caret-bridge-client--last-id)))))
    (puthash id handler caret-bridge-client--handlers)
    (apply #'caret-bridge-client-send :id id line)
    id))

(provide 'caret-bridge-client)
;;; caret-bridge-client.el ends here
