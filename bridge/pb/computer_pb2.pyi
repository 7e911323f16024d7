from bridge.pb import common_pb2 as _common_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ComputerAction(_message.Message):
    __slots__ = ("mouse_move", "click", "mouse_down", "mouse_up", "drag", "scroll", "type", "key", "wait", "screenshot", "cursor_position")
    class Point(_message.Message):
        __slots__ = ("x", "y")
        X_FIELD_NUMBER: _ClassVar[int]
        Y_FIELD_NUMBER: _ClassVar[int]
        x: int
        y: int
        def __init__(self, x: _Optional[int] = ..., y: _Optional[int] = ...) -> None: ...
    class Move(_message.Message):
        __slots__ = ("coordinate",)
        COORDINATE_FIELD_NUMBER: _ClassVar[int]
        coordinate: ComputerAction.Point
        def __init__(self, coordinate: _Optional[_Union[ComputerAction.Point, _Mapping]] = ...) -> None: ...
    class Click(_message.Message):
        __slots__ = ("coordinate", "button", "count", "modifier_keys")
        COORDINATE_FIELD_NUMBER: _ClassVar[int]
        BUTTON_FIELD_NUMBER: _ClassVar[int]
        COUNT_FIELD_NUMBER: _ClassVar[int]
        MODIFIER_KEYS_FIELD_NUMBER: _ClassVar[int]
        coordinate: ComputerAction.Point
        button: int
        count: int
        modifier_keys: str
        def __init__(self, coordinate: _Optional[_Union[ComputerAction.Point, _Mapping]] = ..., button: _Optional[int] = ..., count: _Optional[int] = ..., modifier_keys: _Optional[str] = ...) -> None: ...
    class Button(_message.Message):
        __slots__ = ("button",)
        BUTTON_FIELD_NUMBER: _ClassVar[int]
        button: int
        def __init__(self, button: _Optional[int] = ...) -> None: ...
    class Drag(_message.Message):
        __slots__ = ("path", "button")
        PATH_FIELD_NUMBER: _ClassVar[int]
        BUTTON_FIELD_NUMBER: _ClassVar[int]
        path: _containers.RepeatedCompositeFieldContainer[ComputerAction.Point]
        button: int
        def __init__(self, path: _Optional[_Iterable[_Union[ComputerAction.Point, _Mapping]]] = ..., button: _Optional[int] = ...) -> None: ...
    class Scroll(_message.Message):
        __slots__ = ("coordinate", "direction", "amount", "modifier_keys")
        COORDINATE_FIELD_NUMBER: _ClassVar[int]
        DIRECTION_FIELD_NUMBER: _ClassVar[int]
        AMOUNT_FIELD_NUMBER: _ClassVar[int]
        MODIFIER_KEYS_FIELD_NUMBER: _ClassVar[int]
        coordinate: ComputerAction.Point
        direction: int
        amount: int
        modifier_keys: str
        def __init__(self, coordinate: _Optional[_Union[ComputerAction.Point, _Mapping]] = ..., direction: _Optional[int] = ..., amount: _Optional[int] = ..., modifier_keys: _Optional[str] = ...) -> None: ...
    class Type(_message.Message):
        __slots__ = ("text",)
        TEXT_FIELD_NUMBER: _ClassVar[int]
        text: str
        def __init__(self, text: _Optional[str] = ...) -> None: ...
    class Key(_message.Message):
        __slots__ = ("key", "hold_duration_ms")
        KEY_FIELD_NUMBER: _ClassVar[int]
        HOLD_DURATION_MS_FIELD_NUMBER: _ClassVar[int]
        key: str
        hold_duration_ms: int
        def __init__(self, key: _Optional[str] = ..., hold_duration_ms: _Optional[int] = ...) -> None: ...
    class Wait(_message.Message):
        __slots__ = ("duration_ms",)
        DURATION_MS_FIELD_NUMBER: _ClassVar[int]
        duration_ms: int
        def __init__(self, duration_ms: _Optional[int] = ...) -> None: ...
    MOUSE_MOVE_FIELD_NUMBER: _ClassVar[int]
    CLICK_FIELD_NUMBER: _ClassVar[int]
    MOUSE_DOWN_FIELD_NUMBER: _ClassVar[int]
    MOUSE_UP_FIELD_NUMBER: _ClassVar[int]
    DRAG_FIELD_NUMBER: _ClassVar[int]
    SCROLL_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    WAIT_FIELD_NUMBER: _ClassVar[int]
    SCREENSHOT_FIELD_NUMBER: _ClassVar[int]
    CURSOR_POSITION_FIELD_NUMBER: _ClassVar[int]
    mouse_move: ComputerAction.Move
    click: ComputerAction.Click
    mouse_down: ComputerAction.Button
    mouse_up: ComputerAction.Button
    drag: ComputerAction.Drag
    scroll: ComputerAction.Scroll
    type: ComputerAction.Type
    key: ComputerAction.Key
    wait: ComputerAction.Wait
    screenshot: _common_pb2.Empty
    cursor_position: _common_pb2.Empty
    def __init__(self, mouse_move: _Optional[_Union[ComputerAction.Move, _Mapping]] = ..., click: _Optional[_Union[ComputerAction.Click, _Mapping]] = ..., mouse_down: _Optional[_Union[ComputerAction.Button, _Mapping]] = ..., mouse_up: _Optional[_Union[ComputerAction.Button, _Mapping]] = ..., drag: _Optional[_Union[ComputerAction.Drag, _Mapping]] = ..., scroll: _Optional[_Union[ComputerAction.Scroll, _Mapping]] = ..., type: _Optional[_Union[ComputerAction.Type, _Mapping]] = ..., key: _Optional[_Union[ComputerAction.Key, _Mapping]] = ..., wait: _Optional[_Union[ComputerAction.Wait, _Mapping]] = ..., screenshot: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., cursor_position: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ...) -> None: ...

class ComputerUseArgs(_message.Message):
    __slots__ = ("actions",)
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    actions: _containers.RepeatedCompositeFieldContainer[ComputerAction]
    def __init__(self, actions: _Optional[_Iterable[_Union[ComputerAction, _Mapping]]] = ...) -> None: ...

class ComputerUseResult(_message.Message):
    __slots__ = ("success", "error")
    class Success(_message.Message):
        __slots__ = ("action_count", "screenshot", "log")
        ACTION_COUNT_FIELD_NUMBER: _ClassVar[int]
        SCREENSHOT_FIELD_NUMBER: _ClassVar[int]
        LOG_FIELD_NUMBER: _ClassVar[int]
        action_count: int
        screenshot: str
        log: str
        def __init__(self, action_count: _Optional[int] = ..., screenshot: _Optional[str] = ..., log: _Optional[str] = ...) -> None: ...
    SUCCESS_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    success: ComputerUseResult.Success
    error: _common_pb2.Reason
    def __init__(self, success: _Optional[_Union[ComputerUseResult.Success, _Mapping]] = ..., error: _Optional[_Union[_common_pb2.Reason, _Mapping]] = ...) -> None: ...

class RecordScreenArgs(_message.Message):
    __slots__ = ("mode", "save_as_filename")
    MODE_FIELD_NUMBER: _ClassVar[int]
    SAVE_AS_FILENAME_FIELD_NUMBER: _ClassVar[int]
    mode: int
    save_as_filename: str
    def __init__(self, mode: _Optional[int] = ..., save_as_filename: _Optional[str] = ...) -> None: ...

class RecordScreenResult(_message.Message):
    __slots__ = ("start_success", "save_success", "discard_success", "failure")
    class Saved(_message.Message):
        __slots__ = ("path",)
        PATH_FIELD_NUMBER: _ClassVar[int]
        path: str
        def __init__(self, path: _Optional[str] = ...) -> None: ...
    START_SUCCESS_FIELD_NUMBER: _ClassVar[int]
    SAVE_SUCCESS_FIELD_NUMBER: _ClassVar[int]
    DISCARD_SUCCESS_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    start_success: _common_pb2.Empty
    save_success: RecordScreenResult.Saved
    discard_success: _common_pb2.Empty
    failure: _common_pb2.Reason
    def __init__(self, start_success: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., save_success: _Optional[_Union[RecordScreenResult.Saved, _Mapping]] = ..., discard_success: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., failure: _Optional[_Union[_common_pb2.Reason, _Mapping]] = ...) -> None: ...
