"""The verb that makes a key for a gateway: key."""

from argparse import Namespace

from pydantic import TypeAdapter, ValidationError

from sparkform.spec import BadInput
from sparkform.spec.key import new_key
from sparkform.spec.problems import Place
from sparkform.spec.scalars import Name
from sparkform.starter.folder import key_line


def key(options: Namespace) -> int:
    try:
        name = TypeAdapter(Name).validate_python(options.holder)
    except ValidationError as failure:
        error = failure.errors()[0]["ctx"]["error"]
        raise BadInput.at(Place(key="NAME"), error.cause, error.fix) from None
    # Printed as they are, since a line that was fitted to the terminal could not be pasted.
    print("Give this key to its holder. It is stored nowhere, and cannot be shown again:")
    print(f"\n{(made := new_key())}\n")
    print("Put this line under the gateway's `keys`, commit it, and run `sparkform apply`:")
    print(f"\n{key_line(name, made)}")
    return 0
